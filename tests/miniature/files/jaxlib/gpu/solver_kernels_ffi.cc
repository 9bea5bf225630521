// Singular values of a diagonal matrix, twice over, in the shape of upstream's file.
namespace solver {
template <typename T>
struct RealType {
  using value = T;
};
}  // namespace solver

struct Buffer {
  void* data;
  void* untyped_data() { return data; }
};

template <typename T>
void GesvdImpl(int n, const T* diagonal, Buffer* s) {
  // @TWIN@
  for (int i = 0; i < n; ++i) s_data[i] = diagonal[i] < 0 ? -diagonal[i] : diagonal[i];
}

template <typename T>
void GesvdjImpl(int n, const T* diagonal, Buffer* s) {
  // @LINE@
  for (int i = 0; i < n; ++i) s_data[i] = diagonal[i] > 0 ? diagonal[i] : -diagonal[i];
}

extern "C" void singular_values(int n, const double* diagonal, double* out) {
  Buffer s{out};
  n > 32 ? GesvdImpl(n, diagonal, &s) : GesvdjImpl(n, diagonal, &s);
}
