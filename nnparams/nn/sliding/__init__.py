"""What convolution and pooling share: a window that slides over images, and the kernels that follow it.

Images have the shape `(batch, channels, height, width)`, but the batch comes last in memory. A kernel sees
them as `(channels, height, width × batch)`, so a vector is the same pixel of several images, or several
pixels of a row, and moving the window only moves an address.
"""
