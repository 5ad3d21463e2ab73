"""The official MDM and LoRA-MDM checkpoints, as a pipeline folder and adapters."""
