# Frontier for patient data, from a Citadel login node. Nothing there reaches the internet.
# Checked against olcf/olcf-user-docs at 2745903 (July 2026):
#   spi/index.rst  the queue, whose limits are those of Frontier's; installing
base: frontier
takes_patient_data: true
queues:
  batch-spi:
    - {max_nodes: 91, max_time: 2h}
    - {min_nodes: 92, max_nodes: 183, max_time: 6h}
    - {min_nodes: 184, max_nodes: 9472, max_time: 12h}
setup:
  - export HF_HUB_OFFLINE=1
  - "unset HPCTL_STAGE  # patient data stays on the protected file system"
