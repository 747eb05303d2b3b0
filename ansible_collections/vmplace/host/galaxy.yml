---
namespace: vmplace
name: host
version: 0.3.0
readme: README.md
authors:
  - The vmplace project
description: Prepare NUMA hosts, and place and audit their libvirt VMs, with vmplace
license_file: LICENSE
tags: [infrastructure, linux, libvirt, kvm, numa]
dependencies: {}
build_ignore: [.ansible, .ansible-lint]
