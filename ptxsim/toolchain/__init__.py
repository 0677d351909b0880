"""From what nvcc takes and makes to PTX: .cu files, binaries and C++ names."""
