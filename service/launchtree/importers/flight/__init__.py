"""The dumps of PyTorch's Flight Recorder."""
