"""The file formats that tensors come in: .npy, .npz and .safetensors."""
