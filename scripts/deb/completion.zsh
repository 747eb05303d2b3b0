#compdef vmplace
# The installed version of click writes the code that suits it.
eval "$(_VMPLACE_COMPLETE=zsh_source vmplace)"
_vmplace_completion "$@"
