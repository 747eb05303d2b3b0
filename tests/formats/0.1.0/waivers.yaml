version: 1
waivers:
  - rule: unpinned
    domains: ["build*", ci]
    hosts: [rack7, "lab?"]
    reason: >
      Build machines run
      only at night.
