"""The smallest problem that needs a hidden layer."""

import numpy as np
from tqdm import trange

from nnparams import nn, optim

x = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])
y = np.float32([[0], [1], [1], [0]])

model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid())
model.initialize({"*.weight": "glorot_uniform", "*.bias": 0}, rng=0)
optimizer = optim.Adam(model.parameters(), lr=0.05)

for _ in trange(500):
    optimizer.zero_grad()
    loss = nn.binary_cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()

predictions = model(x).numpy()
for (a, b), (p,) in zip(x, predictions, strict=True):
    print(f"{a:.0f} xor {b:.0f} = {p:.3f}")
print(f"accuracy: {np.mean(predictions.round() == y):.1%}")
