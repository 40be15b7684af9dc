"""Write anno.txt and masks.txt, which cut the example study's rare variants into 30 made-up genes.

python examples/make_annotations.py
"""

from pathlib import Path

import numpy as np
from make_example import CHROMOSOMES, RARE_EACH, VARIANTS_EACH

HERE = Path(__file__).parent
GENE_VARIANTS = 20

variants = np.flatnonzero(np.arange(CHROMOSOMES * VARIANTS_EACH) % VARIANTS_EACH >= VARIANTS_EACH - RARE_EACH)
rng = np.random.default_rng(2021)
categories = rng.choice(["LoF", "missense", "synonymous"], len(variants), p=[0.3, 0.5, 0.2])
lines = (
    f"snp{variant} GENE{at // GENE_VARIANTS + 1} {categories[at]}\n" for at, variant in enumerate(variants)
)
(HERE / "anno.txt").write_text("".join(lines))
(HERE / "masks.txt").write_text("M1 LoF\nM2 LoF,missense\n")
