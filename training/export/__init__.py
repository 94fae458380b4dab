"""The encoder as ONNX, in fp32 and INT8."""
