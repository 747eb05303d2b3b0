# A Windows VM that exists already, with a GPU passed through. Use it with --profile desktop.
vms:
  - domain: win11.xml  # on the workstation itself, write the domain's name: win11
    vcpus: 16  # all of the die with the large cache, so the host moves to the other
    hugepages: 2M
