# The installed version of click writes the code that suits it.
eval "$(_VMPLACE_COMPLETE=bash_source vmplace)"
