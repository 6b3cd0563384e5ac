# Train at each hospital and test at both, and see what the source loses after transfer.
# First: hpctl synth configs/data
output: runs/tagger-matrix
data:
  reports: data/colorectal.jsonl
  columns: {registry: registry, split: split}
model:
  name: bilstm-crf
  hidden_dim: 64
  fc1_dim: 64
  embedding_dim: 50
  character_filters: 32
study:
  matrix: true
  transfer: {source: large, target: small, layers: [crf], percents: [100], baselines: false}
  note: "The data is synthetic: every report, patient and span is generated."
