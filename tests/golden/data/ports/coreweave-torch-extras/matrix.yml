cuda: [13.0.1, 12.9.1]
os: [ubuntu24.04, ubuntu22.04]
exclude:
  - { cuda: 12.9.1, os: ubuntu24.04 }
include:
  - { torch: 2.9.1 }
