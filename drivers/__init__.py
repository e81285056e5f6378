"""Sources of samples: devices, the network and files."""
