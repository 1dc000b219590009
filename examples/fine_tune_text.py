"""
Fine-tuning a text model
========================

A small pretrained encoder learns the topics of short requests, of whose labels 35% were flipped to
the next topic. The ``collate_fn`` tokenizes and pads each batch, so X is a plain list of texts.

It needs the ``text`` extra, and downloads a model of 90 MB. So it is not run when the manual is
built.
"""

from itertools import product

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding

from sklearn_noisyT import NoiseCorrectedClassifier, noise

NAME = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = {
    "billing": "invoice, refund, receipt, payment, fee, discount, bill, subscription price",
    "delivery": "parcel, courier, shipment, package, tracking number, shipping, postage, delivery",
    "account": "password, login, username, profile, security code, sign-in, account, e-mail",
}
OPENINGS = ["Hello,", "Urgent:", "Sorry to bother you, but", "Good morning.", "Once again,"]
REQUESTS = [
    "something is wrong with my {}.",
    "who can help me with the {}?",
    "I have a question about the {}.",
    "please check my {}.",
    "what happened to the {}?",
]
rows = [
    (f"{opening} {request.format(thing)}", topic)
    for topic, things in THINGS.items()
    for opening, request, thing in product(OPENINGS, REQUESTS, things.split(", "))
]
texts, topics = np.random.default_rng(0).permutation(rows).T
X, X_test, y, y_test = texts[:450].tolist(), texts[450:].tolist(), topics[:450], topics[450:]
noisy = noise.flip_pairs(y, 0.35, random_state=0)

# %%
# The model's classes are the sorted labels.
tokenizer = AutoTokenizer.from_pretrained(NAME)
torch.manual_seed(0)
network = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(THINGS))


def tokenize(batch: list[str]) -> BatchEncoding:
    return tokenizer(batch, padding=True, truncation=True, return_tensors="pt")


settings = {"learning_rate": 1e-4, "batch_size": 16, "max_epochs": 4, "random_state": 0}
for correction in ("none", "forward"):
    model = NoiseCorrectedClassifier(
        network, collate_fn=tokenize, correction=correction, **settings
    )
    proba = model.fit(X, noisy).predict_proba(X_test)
    of_truth = proba[y_test[:, None] == model.classes_].mean()
    print(
        f"{correction}: {model.score(X_test, y_test):.0%} right, {of_truth:.0%} on the true topic"
    )
print(model.transition_matrix_.round(2))
