"""`loci`: the hits of a scan as loci, independent signals and credible sets."""
