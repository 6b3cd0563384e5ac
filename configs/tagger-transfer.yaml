# Transfer up to each layer, by 20% to 100% of the small hospital's training reports.
# First: hpctl synth configs/data
output: runs/tagger-transfer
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
  transfer: {source: large, target: small}
  note: "The data is synthetic: every report, patient and span is generated."
