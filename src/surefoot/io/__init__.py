"""What a run keeps on disk: JSON and safetensors, never code."""
