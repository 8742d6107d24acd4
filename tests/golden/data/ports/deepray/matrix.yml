python: [3.10, 3.11]
include:
  - { tensorflow: 2.15.1, cuda: 12.2.2, os: 22.04 }
