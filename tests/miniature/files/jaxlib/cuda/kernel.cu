extern "C" __global__ void magnitudes(int n, const double* in, double* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = fabs(in[i]);
}
