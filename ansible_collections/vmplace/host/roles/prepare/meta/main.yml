---
galaxy_info:
  author: The vmplace project
  description: Prepare a host for a vmplace spec
  license: MIT
  min_ansible_version: "2.17"
dependencies: []
