"""`CrowdClassifier`: its inputs, its choice of model, and the audit."""
