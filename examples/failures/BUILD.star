# Three failures that real projects hit. In each folder, :broken fails and :fixed passes.
