# The installed version of click writes the code that suits it.
_VMPLACE_COMPLETE=fish_source vmplace | source
