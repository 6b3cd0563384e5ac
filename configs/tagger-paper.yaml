# The model, optimizer and schedule of Lin et al. Input paths are relative to this file.
output: runs/tagger-paper
data:
  format: brat
  registries:
    large: {train: data/large/train, val: data/large/val, test: data/large/test}
    small: {train: data/small/train, val: data/small/val, test: data/small/test}
model:
  name: bilstm-crf
  word_vectors: data/glove.txt
  encoder: FacebookAI/roberta-base
  hidden_dim: 256
train:
  batch_size: 2048            # the paper takes 512 for its smallest training set
  max_epochs: 150
  patience: 3                 # how soon and how far the rate decays are this project's choice
  optimizer:
    name: sgd
    learning_rate: 0.1
    momentum: 0.9
    weight_decay: 1.0e-5
    decay: 0.5
    min_learning_rate: 1.0e-5
study:
  arms: [single]
  transfer: {source: large, target: small}
