package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/model/names"
)

// manifest is the user's file, made fit for copying.
type manifest struct {
	vm *virtv1.VirtualMachine
	// companions are the file's other objects. All copies share them.
	companions []companion
	// sharedClaims are read by every copy, and written by none.
	sharedClaims []string
}

type companion struct {
	kind   string
	object client.Object
}

func readManifest(path string) (*manifest, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	m, documents := &manifest{}, utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(content)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if err := m.add(document); err != nil {
			return nil, err
		}
	}
	if m.vm == nil || m.vm.Spec.Template == nil {
		return nil, errors.New("it holds no VirtualMachine with a template")
	}
	dropIdentity(m.vm)
	dropPlacement(m.vm.Spec.Template)
	return m, m.shareDisks()
}

func (m *manifest) add(document []byte) error {
	var head *metav1.TypeMeta
	if err := yaml.Unmarshal(document, &head); err != nil || head == nil {
		return err
	}
	object, allowed := map[string]client.Object{
		names.KindVM: &virtv1.VirtualMachine{}, "PersistentVolume": &corev1.PersistentVolume{}, "PersistentVolumeClaim": &corev1.PersistentVolumeClaim{},
		"Secret": &corev1.Secret{}, "ConfigMap": &corev1.ConfigMap{},
	}[head.Kind]
	if !allowed {
		return fmt.Errorf("it holds a %q; apply that yourself, and leave only the VirtualMachine with its volumes, claims, Secrets and ConfigMaps", head.Kind)
	}
	if err := yaml.UnmarshalStrict(document, object); err != nil {
		return fmt.Errorf("reading its %s: %w", head.Kind, err)
	}
	switch o := object.(type) {
	case *virtv1.VirtualMachine:
		if m.vm != nil {
			return errors.New("it holds more than one VirtualMachine; leave one")
		}
		m.vm = o
		return nil
	case *corev1.PersistentVolume:
		o.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain // Its data was there before us.
	}
	m.companions = append(m.companions, companion{head.Kind, object})
	return nil
}
