"""A small convolutional network on scikit-learn's 8×8 digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

from nnparams import nn, no_grad, optim, seed

EPOCHS, BATCH = 15, 64

digits = load_digits()
x, x_test, y, y_test = train_test_split(digits.images[:, None] / 16, digits.target, random_state=0)

seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding="same", weight_init="he_normal"),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, padding="same", weight_init="he_normal", bias=False),
    nn.BatchNorm(32),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.25),
    nn.Linear(32 * 4 * 4, 10),
)
optimizer = optim.Adam(model.parameters())
shuffler = np.random.default_rng(0)

for epoch in (progress := trange(EPOCHS)):
    optimizer.lr = 0.01 * (1 - epoch / EPOCHS)
    for batch in np.array_split(shuffler.permutation(len(x)), len(x) // BATCH):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x[batch]), y[batch])
        loss.backward()
        optimizer.step()
    progress.set_postfix(loss=f"{loss:.3f}")

model.eval()
with no_grad():
    print(f"held-out accuracy: {np.mean(model(x_test).numpy().argmax(axis=1) == y_test):.1%}")
