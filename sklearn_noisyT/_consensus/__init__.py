"""High-order consensus (HOC), as published by Zhu, Song and Liu (2021).

A row and its two nearest neighbours are taken to have one true class, and to be labelled
independently. With the class prior p, the frequencies of one, two and three labels are then::

    c1[a]       = Σ_i p[i] T[i, a]
    c2[a, b]    = Σ_i p[i] T[i, a] T[i, b]
    c3[a, b, c] = Σ_i p[i] T[i, a] T[i, b] T[i, c]

A "triple" is the three labels: the row's own, and then its neighbours'.
"""
