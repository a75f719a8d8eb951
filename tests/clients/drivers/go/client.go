package main

import (
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/admin/config"
)

type Root struct{}

type ClientOptions struct {
	Timeout     time.Duration // In seconds.
	KeepAlive   time.Duration `json:"keep_alive"` // In milliseconds.
	TokenFile   string        `json:"token_file"`
	Trust       string
	Certificate string
	Key         string
	Version     config.APIVersion // Of the admin routes.
}

func (Root) Admin(url string, o ClientOptions) (pulsaradmin.Client, error) {
	return pulsaradmin.NewClient(&pulsaradmin.Config{
		WebServiceURL:                 url,
		PulsarAPIVersion:              o.Version,
		TokenFile:                     o.TokenFile,
		TLSTrustCertsFilePath:         o.Trust,
		TLSCertFile:                   o.Certificate,
		TLSKeyFile:                    o.Key,
		TLSEnableHostnameVerification: true,
	})
}

type Client struct {
	handle
	inner pulsar.Client
}

func (Root) Connect(url string, o ClientOptions) (*Client, error) {
	options := pulsar.ClientOptions{
		URL:                   url,
		OperationTimeout:      o.Timeout * time.Second,
		KeepAliveInterval:     o.KeepAlive * time.Millisecond,
		TLSTrustCertsFilePath: o.Trust,
		TLSValidateHostname:   true,
	}
	if o.TokenFile != "" {
		options.Authentication = pulsar.NewAuthenticationTokenFromFile(o.TokenFile)
	} else if o.Certificate != "" {
		options.Authentication = pulsar.NewAuthenticationTLS(o.Certificate, o.Key)
	}
	inner, err := pulsar.NewClient(options)
	return &Client{inner: inner}, err
}

func (c *Client) Partitions(topic string) ([]string, error) { return c.inner.TopicPartitions(topic) }

func (c *Client) Close() { c.inner.Close() }

func keyReader(folder string) crypto.KeyReader {
	return crypto.NewFileKeyReader(folder+"/public.pem", folder+"/private.pem")
}
