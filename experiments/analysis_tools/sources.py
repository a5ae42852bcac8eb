"""The works that the reports ask a paper to cite."""

WANG = "Wang, Vong, Kim and Lake (2023), Finding Structure in One Child's Linguistic Experience"
MCCOY = "McCoy, Frank and Linzen (2020), Does Syntax Need to Grow on Trees?"
FRANK = (
    "Frank, Mathis, Gussine, Stowe and Vindiola, Question Formation, Neural Networks and the Poverty of the "
    "Stimulus"
)
