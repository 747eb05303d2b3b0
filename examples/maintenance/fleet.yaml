# A policy file outlasts a drain. What only the domains record leaves the host with them.
hosts:
  - {name: kvm1, connect: "qemu+ssh://root@kvm1/system", policy: host.yaml, labels: {rack: r1}}
  - {name: kvm2, connect: "qemu+ssh://root@kvm2/system", policy: host.yaml, labels: {rack: r1}}
  - {name: kvm3, connect: "qemu+ssh://root@kvm3/system", policy: host.yaml, labels: {rack: r2}}
