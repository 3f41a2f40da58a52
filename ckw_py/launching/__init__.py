"""What a launch involves, worked out with no driver. The runtime and the exporter share it."""
