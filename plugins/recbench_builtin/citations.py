"""Citations that plugins in several modules share."""

APR = "He, He, Du and Chua, Adversarial Personalized Ranking for Recommendation, SIGIR 2018"
LAM_RIEDL = "Lam and Riedl, Shilling Recommender Systems for Fun and Profit, WWW 2004"
MOBASHER = "Mobasher, Burke, Bhaumik and Williams, Toward Trustworthy Recommender Systems, ACM TOIT 2007"
OBLIVIOUS = "Christakopoulou and Banerjee, Adversarial Attacks on an Oblivious Recommender, RecSys 2019"
