package cluster

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// These guard only throwaway servers on loopback.
const (
	rootUser     = "root"
	rootPassword = "throwaway-root-password"
	clusterKey   = "throwawayClusterKey"
)

// authority signs a cluster's certificates.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// CAFile is the path of the certificate that signs all others of a cluster with TLS.
func (c *Cluster) CAFile() string { return filepath.Join(c.dir, "ca.pem") }

func (c *Cluster) serverCertificateFile() string { return filepath.Join(c.dir, "server.pem") }

func (c *Cluster) keyFile() string { return filepath.Join(c.dir, "keyfile") }

// ClientCertificate issues a certificate, and returns the file that holds it with
// its key, and the subject, which is the user's name in the $external database.
func (c *Cluster) ClientCertificate(name string) (file, subject string, err error) {
	// The server takes a client of its own organization for a member of the cluster.
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name, Organization: []string{"clients"}}}
	file = filepath.Join(c.dir, "client-"+name+".pem")
	_, err = issue(template, c.authority, file)
	return file, template.Subject.String(), err
}

func (c *Cluster) writeSecrets() (err error) {
	if c.options.TLS {
		c.authority, err = issue(&x509.Certificate{
			Subject: pkix.Name{CommonName: "authority"},
			IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}, nil, c.CAFile())
		if err != nil {
			return err
		}
		_, err = issue(&x509.Certificate{
			Subject:     pkix.Name{CommonName: "server", Organization: []string{"servers"}},
			IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
			DNSNames:    []string{"localhost"},
		}, c.authority, c.serverCertificateFile())
		if err != nil {
			return err
		}
	}
	return os.WriteFile(c.keyFile(), []byte(clusterKey), 0o600)
}

// issue writes a new certificate and its key to file. With no signer it is self-signed.
func issue(template *x509.Certificate, signer *authority, file string) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	issued := &authority{certificate: template, key: key}
	if signer == nil {
		signer = issued
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.certificate, &key.PublicKey, signer.key)
	if err != nil {
		return nil, err
	}
	privateKey, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateKey})...)
	return issued, os.WriteFile(file, text, 0o600)
}

func (c *Cluster) securityArgs() (args []string) {
	if c.options.Auth {
		args = append(args, "--keyFile", c.keyFile())
	}
	if c.options.TLS {
		args = append(args, "--tlsMode", "requireTLS", "--tlsAllowConnectionsWithoutCertificates",
			"--tlsCAFile", c.CAFile(), "--tlsCertificateKeyFile", c.serverCertificateFile())
	}
	return args
}

// internalUser is the one that members use among themselves. It needs no creating, and shards know it too.
func (c *Cluster) internalUser() *url.Userinfo {
	if !c.options.Auth {
		return nil
	}
	return url.UserPassword("__system", clusterKey)
}

func (c *Cluster) createRoot(ctx context.Context) error {
	_, err := c.entries[0].Admin(ctx, createUser(rootUser, rootPassword, []string{"root"}))
	return err
}

// CreateUser adds a user of the admin database, and returns a connection string for it.
func (c *Cluster) CreateUser(ctx context.Context, name, password string, roles ...string) (uri string, err error) {
	err = c.Client.Database("admin").RunCommand(ctx, createUser(name, password, roles)).Err()
	return c.URIAs(url.UserPassword(name, password)), err
}

func createUser(name, password string, roles []string) bson.D {
	return bson.D{
		{Key: "createUser", Value: name},
		{Key: "pwd", Value: password},
		{Key: "roles", Value: append([]string{}, roles...)},
	}
}
