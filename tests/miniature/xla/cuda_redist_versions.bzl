CUDA_REDIST_JSON_DICT = {
    "12.3.2": [],
    "12.4.0": [],
}

CUDNN_REDIST_JSON_DICT = {
    "9.1.1": [],
    "9.5.0": [],
}
