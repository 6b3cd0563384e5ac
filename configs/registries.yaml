# Each registry has its own files. Input paths are relative to this file.
output: runs/registries
data:
  columns: {id: report_id, case: case_id, text: text}
  registries:
    north: {reports: data/north.csv.gz}
    south:
      train: data/south/train.csv
      val: data/south/val.csv
      test: data/south/test.csv
      columns: {text: final_diagnosis}
  tasks: [site, histology]
vocabulary:
  public: data/public_words.txt
train:
  order: [south, north]
  hop_epochs: 0.25
study:
  arms: [single, cyclic-public]
