"""Tables and genotypes to the null models of a study, and the file that holds them."""
