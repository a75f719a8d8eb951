package driver;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.Authentication;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.impl.auth.AuthenticationDisabled;
import org.apache.pulsar.client.impl.auth.AuthenticationToken;

/** Makes clients. */
final class Root {
    record Options(
            int timeout,
            @JsonProperty("keep_alive") Integer keepAlive,
            @JsonProperty("token_file") String tokenFile,
            String trust,
            String certificate,
            String key,
            boolean transactions) {

        Authentication authentication() throws PulsarClientException {
            if (tokenFile != null) {
                return AuthenticationFactory.create(AuthenticationToken.class.getName(), "file://" + tokenFile);
            }
            return certificate == null ? new AuthenticationDisabled() : AuthenticationFactory.TLS(certificate, key);
        }
    }

    public Client connect(String url, Options options) throws PulsarClientException {
        return new Client(PulsarClient.builder()
                .serviceUrl(url)
                .operationTimeout(options.timeout(), TimeUnit.SECONDS)
                .keepAliveInterval(Objects.requireNonNullElse(options.keepAlive(), 30_000), TimeUnit.MILLISECONDS)
                .enableTransaction(options.transactions())
                .authentication(options.authentication())
                .tlsTrustCertsFilePath(options.trust())
                .enableTlsHostnameVerification(true)
                .build());
    }

    public PulsarAdmin admin(String url, Options options) throws PulsarClientException {
        return PulsarAdmin.builder()
                .serviceHttpUrl(url)
                .requestTimeout(options.timeout(), TimeUnit.SECONDS)
                .authentication(options.authentication())
                .tlsTrustCertsFilePath(options.trust())
                .enableTlsHostnameVerification(true)
                .build();
    }
}
