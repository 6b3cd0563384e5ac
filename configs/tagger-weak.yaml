# A tagger with no annotators: its spans are weak labels, found by matching recorded values.
output: runs/tagger-weak
data:
  reports: data/reports.csv.gz
  columns: {id: report_id, case: case_id, text: text, split: split}
  weak_labels: {T: pathologic_T, N: pathologic_N, NE: nodes_examined, PN: nodes_positive}
model:
  name: bilstm-crf
  hidden_dim: 64
  fc1_dim: 64
  embedding_dim: 48
  character_filters: 16
train:
  batch_size: 256
  max_epochs: 6
  patience: 1
study:
  arms: [single]
