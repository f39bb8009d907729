"""A multilayer perceptron straight from the constructors, on scikit-learn's 8×8 digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

from nnparams import glorot_uniform, he_normal, input, seed, zeros

images, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(np.float32(images / 16), labels, random_state=0)

seed(0)
W1, b1 = he_normal(128, 64), zeros(128)
W2, b2 = glorot_uniform(10, 128), zeros(10)
x, x_test = input(x).to(W1.device), input(x_test).to(W1.device)


def predict(x):
    return np.maximum(x @ W1.T + b1, 0) @ W2.T + b2


for _ in trange(300):
    logits = predict(x)
    loss = (np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(y)), y]).mean()
    loss.backward()
    for p in (W1, b1, W2, b2):
        p -= 0.5 * p.grad
        p.zero_grad()

print(f"held-out accuracy: {np.mean(predict(x_test).numpy().argmax(axis=1) == y_test):.1%}")
