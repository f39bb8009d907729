"""Other libraries' spellings of the initializers: `arrayfire`, `chainer` and `mindspore`.

Each holds names, argument order, defaults and refusals. None imports its library.
"""
