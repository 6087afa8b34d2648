add_library(mu_trust STATIC
  authority.c base64.c certificate.c credentials.c crypto.c gate.c identity.c key.c keyring.c
  ticket.c token.c)
target_link_libraries(mu_trust PUBLIC mu_base mu_messages PRIVATE OpenSSL::Crypto)
