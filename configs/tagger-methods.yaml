# Lin et al.'s comparison of methods, with the ring beside them to measure forgetting.
# First: hpctl synth configs/data
output: runs/tagger-methods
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
  arms: [single, dictionary, svm, feature-crf, bilstm, acyclic-corpus, cyclic-corpus]
  note: "The data is synthetic: every report, patient and span is generated."
