"""How annotators report a hidden class: shared by the crowd classifiers and the CRFs."""
