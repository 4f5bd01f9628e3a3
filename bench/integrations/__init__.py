"""What qfuse costs and gains inside ONNX Runtime, torch.compile and a camera's pipeline."""
