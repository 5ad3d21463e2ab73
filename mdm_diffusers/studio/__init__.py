"""`mdm studio`: a web page over the pipeline, style training and export."""
