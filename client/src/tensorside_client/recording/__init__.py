"""Recording a run: what each layer of a torch module or of an ONNX graph gave, in order."""
