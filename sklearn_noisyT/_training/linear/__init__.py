"""A linear softmax classifier, solved by L-BFGS over blocks of rows, without torch.

scikit-learn's ``LogisticRegression`` has no corrected losses, and holds all of X.
"""
