image:
  - { cuda: 13.0.1, cudnn: cudnn, os: ubuntu24.04, nccl: 2.28.3-1, nccl-tests-hash: 1a2b3c4 }
  - { cuda: 12.9.1, cudnn: cudnn, os: ubuntu22.04, nccl: 2.27.7-1, nccl-tests-hash: 5d6e7f8 }
include:
  - { torch: 2.9.1, vision: 0.24.1, audio: 2.9.1 }
