"""The script behind the manual's calibration table still runs."""

from benchmarks import calibration
from gwas2stage.simulation.draws import stream


def test_a_batch_with_many_zeros_inflates_only_the_usual_approach():
    trait, model = calibration.DESIGNS["60% zeros"]
    left_usual, usual_score, usual_skat, score, skat = calibration.design_batch(
        trait, stream("test"), **model
    )
    assert left_usual == 1 and min(usual_score, usual_skat) > 50 and max(score, skat) < 3
