# The study of Alawad et al.: their model, their date window, seven arms, and reports resampled.
# To try it: hpctl synth configs/data && hpctl run configs/paper.yaml -n 4
output: runs/paper
data:
  reports: data/reports.csv
  columns: {id: report_id, case: case_id, text: text, registry: registry}
  tasks: [site, subsite, laterality, behavior, histology, grade]
  date_window: {diagnosis: diagnosis_date, procedures: [specimen_date], days: 10}
vocabulary:
  public: data/public_words.txt
evaluate:
  unit: report
