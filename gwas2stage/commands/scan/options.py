"""The options of `scan`."""

from gwas2stage.options.run import STUDY_GROUPS, CommonOptions, RunOptions, TestOptions

GROUPS = (*STUDY_GROUPS, TestOptions, RunOptions, CommonOptions)
