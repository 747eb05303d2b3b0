version: 1
description: Every key of version 1.
timeout: 10
hosts:
  - {name: kvm1, connect: "test:///default", labels: {rack: r1, power-feed: A}, closed: true}
  - name: kvm2
    host: epyc-7601
    existing: 0.1.0/other.xml
    policy: kvm2.yaml
    node_memory: 32GiB
    labels: {rack: r2}
